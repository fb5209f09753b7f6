from google.adk.agents import Agent
from google.adk.models.lite_llm import LiteLlm
from google.adk.runners import InMemoryRunner
from google.genai import types
from opik.integrations.adk import OpikTracer, track_adk_agent_recursive
from shop import PROMPT, refund

agent = Agent(
    name="support", model=LiteLlm("openai/gpt-4o-mini"), instruction=PROMPT, tools=[refund]
)
track_adk_agent_recursive(agent, OpikTracer())
runner = InMemoryRunner(agent)


async def answer(question):
    session = await runner.session_service.create_session(app_name=runner.app_name, user_id="u")
    message = types.Content(role="user", parts=[types.Part(text=question)])
    events = runner.run_async(user_id="u", session_id=session.id, new_message=message)
    return [event async for event in events]
