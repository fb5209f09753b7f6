from langchain.agents import create_agent
from opik.integrations.langchain import OpikTracer
from shop import PROMPT, refund

agent = create_agent("openai:gpt-4o-mini", [refund], system_prompt=PROMPT)


def answer(question):
    given = {"messages": [{"role": "user", "content": question}]}
    return agent.invoke(given, {"callbacks": [OpikTracer()]})
