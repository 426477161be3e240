import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.UncheckedIOException;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.serialization.SerializationSchema;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.connector.base.DeliveryGuarantee;
import org.apache.flink.connector.kafka.sink.KafkaRecordSerializationSchema;
import org.apache.flink.connector.kafka.sink.KafkaSink;
import org.apache.flink.connector.kafka.source.KafkaSource;
import org.apache.flink.connector.kafka.source.enumerator.initializer.OffsetsInitializer;
import org.apache.flink.connector.kafka.source.reader.deserializer.KafkaRecordDeserializationSchema;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.core.JsonGenerator;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.core.JsonParser;
import org.apache.flink.util.Collector;
import org.apache.flink.util.ParameterTool;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.producer.ProducerRecord;

/** Kafka to Kafka, exactly once, as one chain with large fetches and large batches. */
public final class KafkaJob {
  private KafkaJob() {}

  private static final class Read implements KafkaRecordDeserializationSchema<Harness.Reading> {
    @Override
    public void deserialize(ConsumerRecord<byte[], byte[]> record, Collector<Harness.Reading> out)
        throws IOException {
      try (JsonParser parser = Harness.JSON.createParser(record.value())) {
        out.collect(Harness.Reading.parse(parser));
      }
    }

    @Override
    public TypeInformation<Harness.Reading> getProducedType() {
      return Types.POJO(Harness.Reading.class);
    }
  }

  private static final class Write implements KafkaRecordSerializationSchema<Harness.Reading> {
    private final String topic;
    private transient ByteArrayOutputStream bytes;
    private transient JsonGenerator json;
    private transient Harness.Meter meter;

    Write(String topic) {
      this.topic = topic;
    }

    @Override
    public void open(SerializationSchema.InitializationContext unused, KafkaSinkContext sink)
        throws IOException {
      bytes = new ByteArrayOutputStream();
      json = Harness.JSON.createGenerator(bytes);
      meter = new Harness.Meter();
    }

    @Override
    public ProducerRecord<byte[], byte[]> serialize(
        Harness.Reading reading, KafkaSinkContext unused, Long timestamp) {
      try {
        bytes.reset();
        json.writeStartObject();
        json.writeStringField("sensor", reading.id);
        json.writeNumberField("at", reading.ts);
        json.writeNumberField("kpa", reading.value);
        json.writeEndObject();
        json.flush();
      } catch (IOException cause) {
        throw new UncheckedIOException(cause);
      }
      meter.count();
      return new ProducerRecord<>(
          topic, null, timestamp, reading.id.getBytes(), bytes.toByteArray());
    }
  }

  public static void main(String[] arguments) throws Exception {
    ParameterTool options = ParameterTool.fromArgs(arguments);
    String brokers = options.getRequired("brokers");
    String topic = options.getRequired("topic");
    var source =
        KafkaSource.<Harness.Reading>builder()
            .setBootstrapServers(brokers)
            .setTopics("readings")
            .setGroupId(topic)
            .setStartingOffsets(OffsetsInitializer.earliest())
            .setBounded(OffsetsInitializer.latest())
            .setDeserializer(new Read())
            .setProperty("isolation.level", "read_committed")
            .setProperty("max.poll.records", "5000")
            .setProperty("receive.buffer.bytes", "-1")
            .build();
    var sink =
        KafkaSink.<Harness.Reading>builder()
            .setBootstrapServers(brokers)
            .setRecordSerializer(new Write(topic))
            .setDeliveryGuarantee(DeliveryGuarantee.EXACTLY_ONCE)
            .setTransactionalIdPrefix(topic)
            .setProperty("transaction.timeout.ms", "60000")
            .setProperty("batch.size", "262144")
            .setProperty("linger.ms", "50")
            .setProperty("send.buffer.bytes", "-1")
            .build();
    var env = Harness.environment(options);
    env.fromSource(source, WatermarkStrategy.noWatermarks(), "readings").sinkTo(sink);
    env.execute();
    Harness.Meter.print();
  }
}
