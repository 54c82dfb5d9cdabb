"""The loop that asks, starts, polls and tells, and what decides whether it goes on."""
