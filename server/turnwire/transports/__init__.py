"""Ways to reach the service. They carry frames and refusals, and know no agent."""
