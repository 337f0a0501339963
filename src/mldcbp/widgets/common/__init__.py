"""The parts that several docks share."""
