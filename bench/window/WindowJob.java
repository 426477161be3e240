import java.time.Duration;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.functions.AggregateFunction;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.streaming.api.datastream.DataStreamUtils;
import org.apache.flink.streaming.api.functions.windowing.WindowFunction;
import org.apache.flink.streaming.api.windowing.assigners.TumblingEventTimeWindows;
import org.apache.flink.streaming.api.windowing.windows.TimeWindow;
import org.apache.flink.util.Collector;
import org.apache.flink.util.ParameterTool;

/** The window job, with an incremental aggregate. At parallelism 1 it skips the shuffle. */
public final class WindowJob {
  private WindowJob() {}

  public static class Stats {
    public String id;
    public long start;
    public long count;
    public double max = Double.NEGATIVE_INFINITY;
  }

  private static final class Fold implements AggregateFunction<Harness.Reading, Stats, Stats> {
    @Override
    public Stats createAccumulator() {
      return new Stats();
    }

    @Override
    public Stats add(Harness.Reading reading, Stats stats) {
      stats.count++;
      stats.max = Math.max(stats.max, reading.value);
      return stats;
    }

    @Override
    public Stats merge(Stats first, Stats second) {
      first.count += second.count;
      first.max = Math.max(first.max, second.max);
      return first;
    }

    @Override
    public Stats getResult(Stats stats) {
      return stats;
    }
  }

  private static final class Label implements WindowFunction<Stats, Stats, String, TimeWindow> {
    @Override
    public void apply(String id, TimeWindow window, Iterable<Stats> only, Collector<Stats> out) {
      Stats stats = only.iterator().next();
      stats.id = id;
      stats.start = window.getStart();
      out.collect(stats);
    }
  }

  public static void main(String[] arguments) throws Exception {
    ParameterTool options = ParameterTool.fromArgs(arguments);
    var env = Harness.environment(options);
    // At the default of 200 ms, windows pile up between watermarks and the job is slower.
    env.getConfig().setAutoWatermarkInterval(options.getLong("watermark-ms"));
    var time =
        WatermarkStrategy.<Harness.Reading>forBoundedOutOfOrderness(Duration.ofSeconds(2))
            .withTimestampAssigner((reading, unused) -> reading.ts);
    var readings = Harness.readings(env, options, time);
    var keyed =
        env.getParallelism() == 1
            ? DataStreamUtils.reinterpretAsKeyedStream(readings, row -> row.id, Types.STRING)
            : readings.keyBy(row -> row.id, Types.STRING);
    Harness.Fields<Stats> fields =
        (stats, out) -> {
          out.writeStringField("id", stats.id);
          out.writeNumberField("start", stats.start);
          out.writeNumberField("count", stats.count);
          out.writeNumberField("max", stats.max);
        };
    keyed
        .window(TumblingEventTimeWindows.of(Duration.ofSeconds(10)))
        .aggregate(new Fold(), new Label())
        .sinkTo(Harness.jsonLines(options, fields));
    env.execute();
    Harness.Meter.print();
  }
}
