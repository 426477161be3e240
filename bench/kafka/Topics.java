import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.zip.CRC32;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;

/**
 * BROKERS create|drain TOPIC. Draining prints the count and a digest of what is committed, and
 * deletes the topic.
 */
public class Topics {
  static final int PARTITIONS = 4;

  public static void main(String[] args) throws Exception {
    try (var admin = Admin.create(Map.of("bootstrap.servers", args[0]))) {
      if (args[1].equals("create")) {
        admin.createTopics(List.of(new NewTopic(args[2], PARTITIONS, (short) 1))).all().get();
      } else {
        summarise(args[0], args[2]);
        admin.deleteTopics(List.of(args[2])).all().get();
      }
    }
  }

  /** The digest is the sum of the CRC-32 of each key and value, so it is the same in any order. */
  static void summarise(String brokers, String topic) {
    Map<String, Object> settings =
        Map.of(
            "bootstrap.servers",
            brokers,
            "isolation.level",
            "read_committed",
            "fetch.max.wait.ms",
            20);
    long count = 0, digest = 0;
    try (var consumer =
        new KafkaConsumer<>(settings, new ByteArrayDeserializer(), new ByteArrayDeserializer())) {
      for (int number = 0; number < PARTITIONS; number++) {
        var partition = new TopicPartition(topic, number);
        consumer.assign(List.of(partition));
        consumer.seekToBeginning(List.of(partition));
        long end = consumer.endOffsets(List.of(partition)).get(partition);
        while (consumer.position(partition) < end) {
          for (var record : consumer.poll(Duration.ofMillis(50))) {
            var crc = new CRC32();
            crc.update(record.key());
            crc.update(record.value());
            digest += crc.getValue();
            count++;
          }
        }
      }
    }
    System.out.println(count + " " + digest);
  }
}
