"""Work pools, schedules, automations and the processes that serve them."""
