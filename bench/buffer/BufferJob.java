import java.io.BufferedReader;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.InputStreamReader;
import java.net.InetAddress;
import java.net.Socket;
import java.nio.charset.StandardCharsets;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.connector.sink2.Sink;
import org.apache.flink.api.connector.sink2.SinkWriter;
import org.apache.flink.api.connector.sink2.WriterInitContext;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.core.JsonGenerator;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.core.SerializableString;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.core.io.SerializedString;
import org.apache.flink.util.ParameterTool;

/**
 * The buffer job, at least once: a checkpoint sends what is waiting. It writes HTTP straight to a
 * socket, and fills the next body while the last is being answered.
 */
public final class BufferJob {
  private BufferJob() {}

  private static final int ROWS_PER_POST = 1000;
  private static final SerializableString SENSOR = new SerializedString("sensor");
  private static final SerializableString AT = new SerializedString("at");
  private static final SerializableString KPA = new SerializedString("kpa");

  private record Posts(int port) implements Sink<Harness.Reading> {
    @Override
    public SinkWriter<Harness.Reading> createWriter(WriterInitContext unused) throws IOException {
      return new Poster(new Socket(InetAddress.getLoopbackAddress(), port));
    }
  }

  private static final class Poster implements SinkWriter<Harness.Reading> {
    private final ByteArrayOutputStream body = new ByteArrayOutputStream();
    private final JsonGenerator json = Harness.JSON.createGenerator(body);
    private final Harness.Meter meter = new Harness.Meter();
    private final Socket socket;
    private final BufferedReader answers;
    private boolean isAnswerDue;
    private int rows;

    Poster(Socket socket) throws IOException {
      socket.setTcpNoDelay(true);
      this.socket = socket;
      this.answers =
          new BufferedReader(
              new InputStreamReader(socket.getInputStream(), StandardCharsets.US_ASCII));
    }

    @Override
    public void write(Harness.Reading reading, Context unused) throws IOException {
      json.writeStartObject();
      json.writeFieldName(SENSOR);
      json.writeString(reading.id);
      json.writeFieldName(AT);
      json.writeNumber(reading.ts);
      json.writeFieldName(KPA);
      json.writeNumber(reading.value);
      json.writeEndObject();
      json.writeRaw('\n');
      meter.count();
      if (++rows == ROWS_PER_POST) {
        post();
      }
    }

    private void post() throws IOException {
      json.flush();
      awaitAnswer();
      String head =
          "POST /rows HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/x-ndjson\r\n"
              + ("content-length: " + body.size() + "\r\n\r\n");
      socket.getOutputStream().write(head.getBytes(StandardCharsets.US_ASCII));
      body.writeTo(socket.getOutputStream());
      body.reset();
      rows = 0;
      isAnswerDue = true;
    }

    private void awaitAnswer() throws IOException {
      if (isAnswerDue) {
        String status = answers.readLine();
        if (status == null || !status.contains(" 204 ") || !"".equals(answers.readLine())) {
          throw new IOException("the receiver answered " + status);
        }
        isAnswerDue = false;
      }
    }

    @Override
    public void flush(boolean isEndOfInput) throws IOException {
      if (rows > 0) {
        post();
      }
      awaitAnswer();
    }

    @Override
    public void close() throws IOException {
      meter.close();
      socket.close();
    }
  }

  public static void main(String[] arguments) throws Exception {
    ParameterTool options = ParameterTool.fromArgs(arguments);
    var env = Harness.environment(options);
    Harness.readings(env, options, WatermarkStrategy.noWatermarks())
        .sinkTo(new Posts(options.getInt("port")));
    env.execute();
    Harness.Meter.print();
  }
}
