"""A travel assistant: a router, a LangGraph agent for flights, and a plain agent for advice.

pip install '.[langgraph]' langchain langchain-openai
OPENAI_API_KEY=... turnwire serve examples/travel/app.py
"""

import os
from datetime import date
from typing import Any

from langchain.agents import create_agent
from langchain.tools import ToolRuntime, tool
from langchain_openai import ChatOpenAI
from langgraph.types import interrupt

from turnwire import Agent, GraphAgent, Router

MODEL = os.environ.get("TRAVEL_MODEL", "gpt-4.1-mini")

# A made-up daily timetable, and a ledger in memory, stand in for an airline's API.
FLIGHTS = {
    "TW101": {"origin": "Oslo", "destination": "Lisbon", "departs": "07:15", "price_eur": 189},
    "TW105": {"origin": "Oslo", "destination": "Lisbon", "departs": "16:40", "price_eur": 142},
    "TW202": {"origin": "Lisbon", "destination": "Oslo", "departs": "12:05", "price_eur": 171},
    "TW310": {"origin": "Oslo", "destination": "Rome", "departs": "09:30", "price_eur": 128},
}
BOOKINGS: dict[tuple[str, str, date, str], str] = {}


@tool
async def search_flights(origin: str, destination: str, runtime: ToolRuntime) -> dict[str, Any]:
    """Find the daily flights between two cities."""
    runtime.stream_writer(f"Searching from {origin} to {destination}")
    found = {
        number: flight
        for number, flight in FLIGHTS.items()
        if (flight["origin"], flight["destination"]) == (origin.title(), destination.title())
    }
    runtime.stream_writer({"card": "flights", "data": found})
    return found


@tool
async def book_flight(number: str, day: date, passenger: str, runtime: ToolRuntime) -> str:
    """Book a seat. The user is asked to approve it first."""
    if number not in FLIGHTS:
        return f"There is no flight {number}."
    booking = {"number": number, "day": day, "passenger": passenger, **FLIGHTS[number]}
    # The tool runs again from its start with the answer, so all effects come after this.
    answer = interrupt({"question": "Book this flight?", "booking": booking})
    if str(answer).lower() not in ("true", "yes", "y"):
        return "Not booked: the user declined."
    owner = runtime.config["configurable"]["turnwire"].caller.owner
    reference = BOOKINGS.setdefault((owner, number, day, passenger), f"B{len(BOOKINGS) + 1:04}")
    runtime.stream_writer({"card": "ticket", "data": {"reference": reference, **booking}})
    return f"Booked, with the reference {reference}."


flights = create_agent(
    ChatOpenAI(model=MODEL, stream_usage=True),
    [search_flights, book_flight],
    system_prompt=(
        "You find and book flights. The user sees search results and tickets as cards, so keep"
        " your own words short. Before booking, get the day and the passenger's name."
    ),
)

agent = Router(
    f"openai-chat:{MODEL}",
    {
        "advice": Agent(
            f"openai-chat:{MODEL}",
            description="What to see, eat and pack, and anything else.",
            instructions="You give brief, practical travel advice.",
        ),
        "flights": GraphAgent(flights, description="Finds and books flights."),
    },
)
