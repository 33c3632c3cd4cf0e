"""Learns a policy's model from a log: the learning step, forgetting, the gate and tuning."""
