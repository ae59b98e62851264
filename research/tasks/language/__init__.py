"""Language models and ULMFiT."""
