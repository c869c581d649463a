"""The worker's mechanism. It sees a journal, a broker and a clock, and imports neither Kafka nor a driver."""
