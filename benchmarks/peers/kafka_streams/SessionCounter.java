import com.fasterxml.jackson.annotation.JsonIgnoreProperties;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.ObjectReader;
import com.fasterxml.jackson.databind.ObjectWriter;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsConfig;
import org.apache.kafka.streams.Topology;
import org.apache.kafka.streams.processor.api.Processor;
import org.apache.kafka.streams.processor.api.ProcessorContext;
import org.apache.kafka.streams.processor.api.Record;
import org.apache.kafka.streams.state.KeyValueStore;
import org.apache.kafka.streams.state.StoreBuilder;
import org.apache.kafka.streams.state.Stores;

/** Kafka Streams, exactly-once: state in RocksDB, made durable by changelogs in the answers' transaction. */
public final class SessionCounter implements Processor<byte[], byte[], byte[], byte[]> {
    @JsonIgnoreProperties(ignoreUnknown = true)
    public record Command(String session_id, String command_id) {}

    public record Answer(String session_id, String command_id, boolean duplicate, long result) {}

    private static final ObjectReader COMMANDS = new ObjectMapper().readerFor(Command.class);
    private static final ObjectWriter ANSWERS = new ObjectMapper().writerFor(Answer.class);

    private ProcessorContext<byte[], byte[]> context;
    private KeyValueStore<String, Long> results;
    private KeyValueStore<String, Long> totals;

    @Override
    public void init(ProcessorContext<byte[], byte[]> context) {
        this.context = context;
        results = context.getStateStore("results");
        totals = context.getStateStore("totals");
    }

    @Override
    public void process(Record<byte[], byte[]> delivery) {
        try {
            Answer answer = apply(COMMANDS.readValue(delivery.value()));
            context.forward(delivery.withValue(ANSWERS.writeValueAsBytes(answer)));
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }

    private Answer apply(Command command) {
        String session = command.session_id();
        String identity = session + "/" + command.command_id();
        Long earlier = results.get(identity);
        if (earlier != null) {
            return new Answer(session, command.command_id(), true, earlier);
        }
        Long total = totals.get(session);
        long result = total == null ? 1 : total + 1;
        totals.put(session, result);
        results.put(identity, result);
        return new Answer(session, command.command_id(), false, result);
    }

    private static StoreBuilder<KeyValueStore<String, Long>> store(String name) {
        return Stores.keyValueStoreBuilder(Stores.persistentKeyValueStore(name), Serdes.String(), Serdes.Long());
    }

    private static Properties settings() {
        Properties settings = new Properties();
        settings.put(StreamsConfig.APPLICATION_ID_CONFIG, System.getenv("BENCH_GROUP"));
        settings.put(StreamsConfig.BOOTSTRAP_SERVERS_CONFIG, System.getenv("BENCH_BOOTSTRAP"));
        settings.put(StreamsConfig.STATE_DIR_CONFIG, System.getenv("BENCH_FOLDER"));
        settings.put(StreamsConfig.DEFAULT_KEY_SERDE_CLASS_CONFIG, Serdes.ByteArraySerde.class);
        settings.put(StreamsConfig.DEFAULT_VALUE_SERDE_CLASS_CONFIG, Serdes.ByteArraySerde.class);
        settings.put(StreamsConfig.ENABLE_METRICS_PUSH_CONFIG, false);
        settings.put(StreamsConfig.PROCESSING_GUARANTEE_CONFIG, StreamsConfig.EXACTLY_ONCE_V2);
        // The others keep a second core busy through their database.
        settings.put(StreamsConfig.NUM_STREAM_THREADS_CONFIG, 2);
        // As for Quix Streams. The default of 100 ms favours latency.
        settings.put(StreamsConfig.COMMIT_INTERVAL_MS_CONFIG, 1000);
        settings.put(StreamsConfig.producerPrefix("batch.size"), 256 * 1024);
        // On a busy machine, the default of 10 s can abort a transaction that is only slow.
        settings.put(StreamsConfig.producerPrefix("transaction.timeout.ms"), 60_000);
        return settings;
    }

    public static void main(String[] arguments) {
        Topology topology = new Topology()
            .addSource("commands", System.getenv("BENCH_COMMANDS"))
            .addProcessor("count", SessionCounter::new, "commands")
            // A result is written once, so only the totals gain from the cache.
            .addStateStore(store("results"), "count")
            .addStateStore(store("totals").withCachingEnabled(), "count")
            .addSink("answers", System.getenv("BENCH_ANSWERS"), "count");
        new KafkaStreams(topology, settings()).start();
    }
}
