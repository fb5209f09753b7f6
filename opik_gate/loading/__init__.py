"""From a suite's runs to the `Table` that the rules decide on, reading as little as will do."""
