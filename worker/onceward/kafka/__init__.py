"""Everything that speaks to Kafka. No other package imports a Kafka library."""
