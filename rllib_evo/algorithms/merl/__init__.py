"""Teams that evolve on the team's reward, while each agent learns from its own."""
