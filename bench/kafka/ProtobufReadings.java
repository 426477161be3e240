import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.Arrays;
import java.util.Map;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.ByteArraySerializer;
import org.apache.kafka.common.utils.ByteUtils;

/** BROKERS TOPIC COUNT. Fills a topic with readings in schema 2 of registry.py. */
public class ProtobufReadings {
  public static void main(String[] args) {
    Map<String, Object> settings = Map.of("bootstrap.servers", args[0], "batch.size", 1 << 18);
    var bytes = new ByteArraySerializer();
    try (var producer = new KafkaProducer<>(settings, bytes, bytes)) {
      var message = ByteBuffer.allocate(64);
      for (int seq = 0; seq < Integer.parseInt(args[2]); seq++) {
        byte[] id = ("sensor-" + seq % 10_000).getBytes();
        // The registry's framing: a zero, the schema's id, and the first message of the schema.
        message.clear().order(ByteOrder.BIG_ENDIAN).put((byte) 0).putInt(2).put((byte) 0);
        message.put((byte) 0x0a).put((byte) id.length).put(id);
        ByteUtils.writeUnsignedVarlong(seq, message.put((byte) 0x10));
        ByteUtils.writeUnsignedVarlong(1_700_000_000_000L + seq, message.put((byte) 0x18));
        message.put((byte) 0x21).order(ByteOrder.LITTLE_ENDIAN).putDouble(seq % 10_000 / 100.0);
        byte[] value = Arrays.copyOf(message.array(), message.position());
        producer.send(new ProducerRecord<>(args[1], id, value));
      }
    }
  }
}
