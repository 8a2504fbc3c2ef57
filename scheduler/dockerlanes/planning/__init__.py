"""Selection, estimates, order, simulation and the plan."""
