import agents
from opik.integrations.openai.agents import OpikTracingProcessor
from shop import PROMPT, refund

agents.set_trace_processors([OpikTracingProcessor()])  # in place of its own uploader
agent = agents.Agent(
    "Support", instructions=PROMPT, model="gpt-4o-mini", tools=[agents.function_tool(refund)]
)


def answer(question):
    return agents.Runner.run_sync(agent, question)
