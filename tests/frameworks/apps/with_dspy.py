import dspy
from opik.integrations.dspy import OpikCallback
from shop import PROMPT, refund

dspy.configure(lm=dspy.LM("openai/gpt-4o-mini", cache=False), callbacks=[OpikCallback()])
agent = dspy.ReAct(dspy.Signature("question -> answer", PROMPT), tools=[refund])


def answer(question):
    return agent(question=question)
