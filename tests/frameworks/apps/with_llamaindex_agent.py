from llama_index.core import Settings
from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.callbacks import CallbackManager
from llama_index.llms.openai import OpenAI
from opik.integrations.llama_index import LlamaIndexCallbackHandler
from shop import PROMPT, refund

Settings.callback_manager = CallbackManager([LlamaIndexCallbackHandler()])
Settings.llm = OpenAI("gpt-4o-mini")
agent = FunctionAgent(tools=[refund], system_prompt=PROMPT, streaming=False)


async def answer(question):
    return await agent.run(question)
