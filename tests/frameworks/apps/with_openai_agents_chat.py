import agents
from with_openai_agents import answer  # noqa: F401

agents.set_default_openai_api("chat_completions")
