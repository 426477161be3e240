import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Map;
import org.apache.flink.table.api.TableConfig;
import org.apache.flink.table.api.TableDescriptor;
import org.apache.flink.table.api.TableResult;
import org.apache.flink.table.api.bridge.java.StreamTableEnvironment;
import org.apache.flink.util.ParameterTool;

/**
 * Runs Flink SQL queries on the auction tables, all in one JVM so that it stays warm. Each line of
 * stdin has the tab-separated options of one run, and is answered with its run time in
 * milliseconds.
 */
public final class SqlRunner {
  private SqlRunner() {}

  private static void createTable(
      StreamTableEnvironment tables, ParameterTool options, String name, String columns) {
    String statement =
        """
        CREATE TABLE %s (
          ts BIGINT,
          extra STRING,
          row_time AS TO_TIMESTAMP_LTZ(ts, 3),
          arrival_time AS PROCTIME(),
          %s,
          WATERMARK FOR row_time AS row_time - INTERVAL '1' SECOND
        ) WITH ('connector' = 'filesystem', 'format' = 'json', 'path' = '%s')
        """;
    tables.executeSql(statement.formatted(name, columns, options.getRequired(name)));
  }

  /** An option that starts with {@code sink.} is passed to the connector without that prefix. */
  private static TableDescriptor describeSink(ParameterTool options) {
    TableDescriptor.Builder sink =
        TableDescriptor.forConnector("filesystem")
            .option("path", options.getRequired("output"))
            .format(options.get("format", "json"));
    for (var option : options.toMap().entrySet()) {
      if (option.getKey().startsWith("sink.")) {
        sink.option(option.getKey().substring("sink.".length()), option.getValue());
      }
    }
    if (options.has("partition-by")) {
      sink.partitionedBy(options.get("partition-by"));
    }
    return sink.build();
  }

  private static long runQuery(ParameterTool options) throws Exception {
    // Parquet needs Hadoop, whose token provider fails on JDK 25.
    var overrides = Map.of("security.delegation.tokens.enabled", "false");
    var tables = StreamTableEnvironment.create(Harness.createEnvironment(options, overrides));
    TableConfig config = tables.getConfig();
    config.set("table.local-time-zone", "UTC");
    config.set("table.optimizer.agg-phase-strategy", "TWO_PHASE");
    config.set("table.exec.mini-batch.enabled", options.getRequired("mini-batch"));
    config.set("table.exec.mini-batch.allow-latency", "1s");
    config.set("table.exec.mini-batch.size", "10000");
    createTable(
        tables,
        options,
        "persons",
        "id BIGINT, name STRING, city STRING, state STRING, PRIMARY KEY (id) NOT ENFORCED");
    createTable(
        tables,
        options,
        "auctions",
        "id BIGINT, item STRING, description STRING, reserve BIGINT, seller BIGINT, category INT");
    createTable(
        tables,
        options,
        "bids",
        "seq BIGINT, auction BIGINT, bidder BIGINT, price BIGINT, channel STRING, url STRING");
    String query = Files.readString(Path.of(options.getRequired("query")));
    TableResult result = tables.sqlQuery(query).executeInsert(describeSink(options));
    return result.getJobClient().orElseThrow().getJobExecutionResult().get().getNetRuntime();
  }

  public static void main(String[] arguments) {
    try (var commands = new BufferedReader(new InputStreamReader(System.in))) {
      for (String line = commands.readLine(); line != null; line = commands.readLine()) {
        System.out.println(runQuery(ParameterTool.fromArgs(line.split("\t"))));
      }
    } catch (Exception error) {
      error.printStackTrace();
      System.exit(1);
    }
    // The threads of a local cluster would keep the JVM alive.
    System.exit(0);
  }
}
