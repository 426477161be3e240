import java.util.Map;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.functions.OpenContext;
import org.apache.flink.api.common.functions.RichFilterFunction;
import org.apache.flink.api.common.state.ValueState;
import org.apache.flink.api.common.state.ValueStateDescriptor;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.util.ParameterTool;

/** Keeps the first reading of each id, with its state in RocksDB. */
public final class DeduplicateJob {
  private static final class IsFirst extends RichFilterFunction<Harness.Reading> {
    private transient ValueState<Boolean> isSeen;

    @Override
    public void open(OpenContext context) {
      isSeen = getRuntimeContext().getState(new ValueStateDescriptor<>("seen", Types.BOOLEAN));
    }

    @Override
    public boolean filter(Harness.Reading reading) throws Exception {
      if (isSeen.value() != null) {
        return false;
      }
      isSeen.update(true);
      return true;
    }
  }

  public static void main(String[] arguments) throws Exception {
    ParameterTool options = ParameterTool.fromArgs(arguments);
    var overrides =
        Map.of(
            "state.backend.type", "rocksdb",
            "state.backend.rocksdb.use-bloom-filter", "true",
            "taskmanager.memory.managed.size", "256m",
            "execution.checkpointing.incremental", "true",
            "execution.checkpointing.interval", "10s");
    var env = Harness.createEnvironment(options, overrides);
    Harness.Fields<Harness.Reading> writeFields =
        (reading, out) -> {
          out.writeStringField("id", reading.id);
          out.writeNumberField("seq", reading.seq);
        };
    Harness.readings(env, options, WatermarkStrategy.noWatermarks())
        .keyBy(reading -> reading.id, Types.STRING)
        .filter(new IsFirst())
        .sinkTo(Harness.jsonLines(options, writeFields));
    env.execute();
    Harness.Meter.print();
  }
}
