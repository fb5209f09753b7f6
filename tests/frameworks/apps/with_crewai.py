from crewai import LLM, Agent, Crew, Task
from crewai.tools import tool
from opik.integrations.crewai import track_crewai
from shop import PROMPT, refund

agent = Agent(
    role="Support", goal="Help", backstory=PROMPT, llm=LLM("gpt-4o-mini"), tools=[tool(refund)]
)
task = Task(description="{question}", expected_output="The time, such as 7 days", agent=agent)
crew = Crew(agents=[agent], tasks=[task])
track_crewai(crew=crew)


def answer(question):
    return crew.kickoff(inputs={"question": question})
