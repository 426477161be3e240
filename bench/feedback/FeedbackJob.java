import java.io.IOException;
import java.util.Arrays;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.locks.LockSupport;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.functions.MapFunction;
import org.apache.flink.api.common.functions.OpenContext;
import org.apache.flink.api.common.functions.RuntimeContext;
import org.apache.flink.api.common.state.ValueState;
import org.apache.flink.api.common.state.ValueStateDescriptor;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.core.io.SerializedString;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.datastream.DataStreamUtils;
import org.apache.flink.streaming.api.functions.KeyedProcessFunction;
import org.apache.flink.streaming.api.functions.co.KeyedCoProcessFunction;
import org.apache.flink.streaming.api.functions.source.legacy.SourceFunction;
import org.apache.flink.util.Collector;
import org.apache.flink.util.ParameterTool;

/**
 * The feedback job. By default the loop is inlined and there is no shuffle, which is Flink's
 * fastest exact form. With `--loop RECORDS`, controls go round through a static queue, and their
 * latency is printed. `--rate` paces the input.
 */
public final class FeedbackJob {
  private FeedbackJob() {}

  public static class Adjusted {
    public String id;
    public long seq;
    public double value;
    public double factor;

    Adjusted set(Harness.Reading reading, Double stored) {
      id = reading.id;
      seq = reading.seq;
      factor = stored == null ? 1 : stored;
      value = reading.value * factor;
      return this;
    }

    boolean isOutOfBand() {
      return value > 100 || (value < 40 && factor < 1);
    }

    double nextFactor() {
      return value > 100 ? factor * 0.9 : Math.min(factor * 1.1, 1);
    }
  }

  public static class Control {
    public String id;
    public double factor;
    public long madeAt;
  }

  private static ValueState<Double> factors(RuntimeContext context) {
    return context.getState(new ValueStateDescriptor<>("factor", Types.DOUBLE));
  }

  private static final class Inlined
      extends KeyedProcessFunction<String, Harness.Reading, Adjusted> {
    private transient ValueState<Double> factor;
    private transient Adjusted row;

    @Override
    public void open(OpenContext unused) {
      factor = factors(getRuntimeContext());
      row = new Adjusted();
    }

    @Override
    public void processElement(Harness.Reading reading, Context unused, Collector<Adjusted> out)
        throws IOException {
      if (row.set(reading, factor.value()).isOutOfBand()) {
        factor.update(row.nextFactor());
      }
      out.collect(row);
    }
  }

  private static final BlockingQueue<Control> QUEUE = new LinkedBlockingQueue<>();
  private static long[] latencies;
  private static int controls;

  /** Ends at a control with no id. */
  private static final class QueueSource implements SourceFunction<Control> {
    @Override
    public void run(SourceContext<Control> out) throws InterruptedException {
      for (Control next = QUEUE.take(); next.id != null; next = QUEUE.take()) {
        synchronized (out.getCheckpointLock()) {
          out.collect(next);
        }
      }
    }

    @Override
    public void cancel() {
      QUEUE.add(new Control());
    }
  }

  private static final class Looped
      extends KeyedCoProcessFunction<String, Harness.Reading, Control, Adjusted> {
    private transient ValueState<Double> factor;
    private transient Adjusted row;

    @Override
    public void open(OpenContext unused) {
      factor = factors(getRuntimeContext());
      row = new Adjusted();
    }

    @Override
    public void processElement1(Harness.Reading reading, Context unused, Collector<Adjusted> out)
        throws IOException {
      if (row.set(reading, factor.value()).isOutOfBand()) {
        Control control = new Control();
        control.id = row.id;
        control.factor = row.nextFactor();
        control.madeAt = System.nanoTime();
        QUEUE.add(control);
      }
      out.collect(row);
      if (reading.seq == latencies.length - 1) {
        QUEUE.add(new Control());
      }
    }

    @Override
    public void processElement2(Control control, Context unused, Collector<Adjusted> out)
        throws IOException {
      factor.update(control.factor);
      latencies[controls++] = System.nanoTime() - control.madeAt;
    }
  }

  private static final class Paced implements MapFunction<Harness.Reading, Harness.Reading> {
    private final double rate;
    private long began;

    Paced(double rate) {
      this.rate = rate;
    }

    @Override
    public Harness.Reading map(Harness.Reading reading) {
      began = began == 0 ? System.nanoTime() : began;
      LockSupport.parkNanos(began + (long) (reading.seq * 1e9 / rate) - System.nanoTime());
      return reading;
    }
  }

  private static final SerializedString[] NAMES =
      Arrays.stream("id seq value factor".split(" "))
          .map(SerializedString::new)
          .toArray(SerializedString[]::new);

  public static void main(String[] arguments) throws Exception {
    ParameterTool options = ParameterTool.fromArgs(arguments);
    var env = Harness.environment(options);
    var readings = Harness.readings(env, options, WatermarkStrategy.noWatermarks());
    if (options.has("rate")) {
      readings = readings.map(new Paced(options.getDouble("rate")));
    }
    DataStream<Adjusted> rows;
    if (options.has("loop")) {
      latencies = new long[options.getInt("loop")];
      env.setBufferTimeout(options.getLong("flush-ms"));
      rows =
          readings
              .connect(env.addSource(new QueueSource()))
              .keyBy(reading -> reading.id, control -> control.id, Types.STRING)
              .process(new Looped());
    } else {
      rows =
          DataStreamUtils.reinterpretAsKeyedStream(readings, reading -> reading.id, Types.STRING)
              .process(new Inlined());
    }
    Harness.Fields<Adjusted> fields =
        (row, out) -> {
          out.writeFieldName(NAMES[0]);
          out.writeString(row.id);
          out.writeFieldName(NAMES[1]);
          out.writeNumber(row.seq);
          out.writeFieldName(NAMES[2]);
          out.writeNumber(row.value);
          out.writeFieldName(NAMES[3]);
          out.writeNumber(row.factor);
        };
    rows.sinkTo(Harness.jsonLines(options, fields));
    env.execute();
    Harness.Meter.print();
    if (controls > 0) {
      long[] warm = Arrays.stream(latencies, controls * 3 / 10, controls).sorted().toArray();
      System.out.println("p99_ms=" + warm[warm.length * 99 / 100] / 1e6);
    }
  }
}
