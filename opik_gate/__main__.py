from opik_gate.cli.app import main

main()
