import java.io.BufferedOutputStream;
import java.io.File;
import java.io.IOException;
import java.io.Serializable;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.serialization.BulkWriter;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.connector.file.sink.FileSink;
import org.apache.flink.connector.file.src.FileSource;
import org.apache.flink.connector.file.src.reader.SimpleStreamFormat;
import org.apache.flink.core.fs.FSDataInputStream;
import org.apache.flink.core.fs.FSDataOutputStream;
import org.apache.flink.core.fs.Path;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.core.JsonFactory;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.core.JsonFactoryBuilder;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.core.JsonGenerator;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.core.JsonParser;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.core.StreamReadFeature;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.core.StreamWriteFeature;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.api.functions.sink.filesystem.bucketassigners.BasePathBucketAssigner;
import org.apache.flink.util.ParameterTool;

/**
 * What the Flink jobs share. They are tuned: objects are reused, state is on the heap, Kryo is off,
 * and JSON is streamed with Jackson's fast number routines.
 */
public final class Harness {
  private Harness() {}

  public static final JsonFactory JSON =
      new JsonFactoryBuilder()
          .enable(StreamReadFeature.USE_FAST_DOUBLE_PARSER)
          .enable(StreamWriteFeature.USE_FAST_DOUBLE_WRITER)
          .disable(StreamWriteFeature.AUTO_CLOSE_TARGET)
          .rootValueSeparator("")
          .build();

  /** A local cluster on loopback, with an exactly-once checkpoint each second. */
  public static StreamExecutionEnvironment environment(ParameterTool options) {
    return createEnvironment(options, Map.of());
  }

  /** The same, but {@code overrides} replace its settings. */
  public static StreamExecutionEnvironment createEnvironment(
      ParameterTool options, Map<String, String> overrides) {
    Configuration settings = new Configuration();
    String addresses =
        "jobmanager.bind-host jobmanager.rpc.address rest.address rest.bind-address"
            + " taskmanager.bind-host taskmanager.host";
    for (String name : addresses.split(" ")) {
      settings.setString(name, "127.0.0.1");
    }
    String checkpoints = new File(options.getRequired("checkpoints")).toURI().toString();
    settings.setString("execution.checkpointing.dir", checkpoints);
    settings.setString("execution.checkpointing.interval", "1s");
    settings.setString("execution.checkpointing.mode", "EXACTLY_ONCE");
    settings.setString("execution.runtime-mode", "STREAMING");
    settings.setString("pipeline.generic-types", "false");
    settings.setString("pipeline.object-reuse", "true");
    settings.setString("restart-strategy.type", "none");
    settings.setString("state.backend.type", "hashmap");
    overrides.forEach(settings::setString);
    int parallelism = options.getInt("parallelism", 1);
    return StreamExecutionEnvironment.createLocalEnvironment(parallelism, settings);
  }

  public static class Reading {
    public String id;
    public long seq;
    public long ts;
    public double value;

    /** The next object of the input, or null at its end. */
    public static Reading parse(JsonParser parser) throws IOException {
      if (parser.nextToken() == null) {
        return null;
      }
      Reading reading = new Reading();
      for (String name = parser.nextFieldName(); name != null; name = parser.nextFieldName()) {
        parser.nextToken();
        switch (name) {
          case "id" -> reading.id = parser.getText();
          case "seq" -> reading.seq = parser.getLongValue();
          case "ts" -> reading.ts = parser.getLongValue();
          case "value" -> reading.value = parser.getDoubleValue();
          default -> parser.skipChildren();
        }
      }
      return reading;
    }
  }

  private static final class ReadingFormat extends SimpleStreamFormat<Reading> {
    @Override
    public Reader<Reading> createReader(Configuration unused, FSDataInputStream stream)
        throws IOException {
      JsonParser parser = JSON.createParser(stream);
      return new Reader<>() {
        @Override
        public Reading read() throws IOException {
          return Reading.parse(parser);
        }

        @Override
        public void close() throws IOException {
          parser.close();
        }
      };
    }

    @Override
    public TypeInformation<Reading> getProducedType() {
      return Types.POJO(Reading.class);
    }
  }

  /** The file at `--input`, in order. */
  public static DataStream<Reading> readings(
      StreamExecutionEnvironment env, ParameterTool options, WatermarkStrategy<Reading> time) {
    Path input = new Path(options.getRequired("input"));
    var source = FileSource.forRecordStreamFormat(new ReadingFormat(), input).build();
    return env.fromSource(source, time, "readings").setParallelism(1);
  }

  public interface Fields<T> extends Serializable {
    void write(T row, JsonGenerator out) throws IOException;
  }

  /** An exactly-once sink of JSON Lines under `--output`, which counts its rows on the meter. */
  public static <T> FileSink<T> jsonLines(ParameterTool options, Fields<T> fields) {
    BulkWriter.Factory<T> writers = stream -> new LineWriter<>(stream, fields);
    return FileSink.forBulkFormat(new Path(options.getRequired("output")), writers)
        .withBucketAssigner(new BasePathBucketAssigner<>())
        .build();
  }

  private static final class LineWriter<T> implements BulkWriter<T> {
    private final JsonGenerator out;
    private final Fields<T> fields;
    private final Meter meter = new Meter();

    LineWriter(FSDataOutputStream stream, Fields<T> fields) throws IOException {
      this.out = JSON.createGenerator(new BufferedOutputStream(stream, 64 * 1024));
      this.fields = fields;
    }

    @Override
    public void addElement(T row) throws IOException {
      out.writeStartObject();
      fields.write(row, out);
      out.writeEndObject();
      out.writeRaw('\n');
      meter.count();
    }

    @Override
    public void flush() throws IOException {
      out.flush();
    }

    @Override
    public void finish() throws IOException {
      flush();
      meter.close();
    }
  }

  /** Counts rows for one thread. The steady rate leaves out the first 30%, for warm-up. */
  public static final class Meter {
    private record Sample(long rows, long nanos) {}

    private static final int ROWS_PER_SAMPLE = 2000;
    private static final List<Sample> SAMPLES = new ArrayList<>();
    private static long allRows;
    private int rows;

    public void count() {
      if (++rows == ROWS_PER_SAMPLE) {
        close();
      }
    }

    /** Hands in the rows that have been counted since the last sample. */
    public void close() {
      synchronized (SAMPLES) {
        allRows += rows;
        if (rows == ROWS_PER_SAMPLE) {
          SAMPLES.add(new Sample(allRows, System.nanoTime()));
        }
      }
      rows = 0;
    }

    public static void print() {
      System.out.println("rows=" + allRows);
      if (SAMPLES.size() > 3) {
        Sample warm = SAMPLES.get(SAMPLES.size() * 3 / 10);
        Sample last = SAMPLES.get(SAMPLES.size() - 1);
        double seconds = (last.nanos - warm.nanos) / 1e9;
        System.out.println("steady_rate=" + Math.round((last.rows - warm.rows) / seconds));
      }
    }
  }
}
