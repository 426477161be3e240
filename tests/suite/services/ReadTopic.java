import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.BufferedOutputStream;
import java.io.PrintStream;
import java.time.Duration;
import java.util.Arrays;
import java.util.Comparator;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.stream.IntStream;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.internals.BuiltInPartitioner;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;

/** Prints a topic's committed messages as JSON Lines, once its open transactions have ended. */
public class ReadTopic {
  public static void main(String[] args) throws Exception {
    var json = new ObjectMapper();
    var out = new PrintStream(new BufferedOutputStream(System.out));
    List<TopicPartition> partitions;
    Map<TopicPartition, Long> ends;
    try (var consumer = open(args[0], "read_uncommitted")) {
      partitions =
          consumer.partitionsFor(args[1]).stream()
              .map(found -> new TopicPartition(found.topic(), found.partition()))
              .sorted(Comparator.comparing(TopicPartition::partition))
              .toList();
      ends = consumer.endOffsets(partitions);
    }
    try (var consumer = open(args[0], "read_committed")) {
      for (var partition : partitions) {
        consumer.assign(List.of(partition));
        consumer.seekToBeginning(List.of(partition));
        while (consumer.position(partition) < ends.get(partition)) {
          for (var record : consumer.poll(Duration.ofMillis(50))) {
            out.println(json.writeValueAsString(describe(record, partitions.size())));
          }
        }
      }
    }
    out.flush();
  }

  static KafkaConsumer<byte[], byte[]> open(String brokers, String isolation) {
    Map<String, Object> settings =
        Map.of("bootstrap.servers", brokers, "isolation.level", isolation, "fetch.max.wait.ms", 20);
    return new KafkaConsumer<>(settings, new ByteArrayDeserializer(), new ByteArrayDeserializer());
  }

  static Map<String, Object> describe(ConsumerRecord<byte[], byte[]> record, int partitions) {
    var fields = new HashMap<String, Object>();
    fields.put("partition", record.partition());
    fields.put("key", numbers(record.key()));
    fields.put("value", numbers(record.value()));
    fields.put("millis", record.timestamp());
    var headers = Arrays.stream(record.headers().toArray());
    fields.put(
        "headers",
        headers.map(header -> Arrays.asList(header.key(), numbers(header.value()))).toList());
    if (record.key() != null) {
      fields.put("java_partition", BuiltInPartitioner.partitionForKey(record.key(), partitions));
    }
    return fields;
  }

  static int[] numbers(byte[] bytes) {
    return bytes == null
        ? null
        : IntStream.range(0, bytes.length).map(index -> bytes[index] & 0xff).toArray();
  }
}
