import java.io.IOException;
import java.io.InputStream;
import java.util.ArrayDeque;
import java.util.List;
import java.util.concurrent.TimeUnit;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.functions.OpenContext;
import org.apache.flink.shaded.netty4.io.netty.bootstrap.Bootstrap;
import org.apache.flink.shaded.netty4.io.netty.buffer.ByteBufInputStream;
import org.apache.flink.shaded.netty4.io.netty.buffer.Unpooled;
import org.apache.flink.shaded.netty4.io.netty.channel.Channel;
import org.apache.flink.shaded.netty4.io.netty.channel.ChannelHandlerContext;
import org.apache.flink.shaded.netty4.io.netty.channel.EventLoopGroup;
import org.apache.flink.shaded.netty4.io.netty.channel.SimpleChannelInboundHandler;
import org.apache.flink.shaded.netty4.io.netty.channel.epoll.EpollEventLoopGroup;
import org.apache.flink.shaded.netty4.io.netty.channel.epoll.EpollSocketChannel;
import org.apache.flink.shaded.netty4.io.netty.handler.codec.http.DefaultFullHttpRequest;
import org.apache.flink.shaded.netty4.io.netty.handler.codec.http.FullHttpResponse;
import org.apache.flink.shaded.netty4.io.netty.handler.codec.http.HttpClientCodec;
import org.apache.flink.shaded.netty4.io.netty.handler.codec.http.HttpHeaderNames;
import org.apache.flink.shaded.netty4.io.netty.handler.codec.http.HttpMethod;
import org.apache.flink.shaded.netty4.io.netty.handler.codec.http.HttpObjectAggregator;
import org.apache.flink.shaded.netty4.io.netty.handler.codec.http.HttpVersion;
import org.apache.flink.streaming.api.datastream.AsyncDataStream;
import org.apache.flink.streaming.api.functions.async.ResultFuture;
import org.apache.flink.streaming.api.functions.async.RichAsyncFunction;
import org.apache.flink.util.ParameterTool;

/** The lookup job, unordered, on one Netty thread with native epoll and kept-alive connections. */
public final class LookupJob {
  private LookupJob() {}

  public static class Located {
    public String id;
    public long seq;
    public String zone;

    static Located of(Harness.Reading reading) {
      Located row = new Located();
      row.id = reading.id;
      row.seq = reading.seq;
      return row;
    }
  }

  /** One connection. Only the Netty thread touches it. */
  private static final class Line extends SimpleChannelInboundHandler<FullHttpResponse> {
    private final ArrayDeque<Line> free;
    private Channel channel;
    private Located row;
    private ResultFuture<Located> result;

    Line(ArrayDeque<Line> free) {
      this.free = free;
    }

    @Override
    public void channelActive(ChannelHandlerContext context) {
      channel = context.channel();
      channel.pipeline().addFirst(new HttpClientCodec(), new HttpObjectAggregator(1 << 20));
      send();
    }

    void send() {
      var request =
          new DefaultFullHttpRequest(
              HttpVersion.HTTP_1_1, HttpMethod.GET, "/lookup/" + row.id, Unpooled.EMPTY_BUFFER);
      request.headers().set(HttpHeaderNames.HOST, "localhost");
      channel.writeAndFlush(request, channel.voidPromise());
    }

    @Override
    protected void channelRead0(ChannelHandlerContext context, FullHttpResponse reply)
        throws IOException {
      InputStream body = new ByteBufInputStream(reply.content());
      try (var parser = Harness.JSON.createParser(body)) {
        parser.nextToken();
        row.zone = "zone".equals(parser.nextFieldName()) ? parser.nextTextValue() : null;
      }
      result.complete(List.of(row));
      free.push(this);
    }

    @Override
    public void exceptionCaught(ChannelHandlerContext context, Throwable cause) {
      result.completeExceptionally(cause);
    }
  }

  private static final class Locate extends RichAsyncFunction<Harness.Reading, Located> {
    private final int port;
    private transient EventLoopGroup netty;
    private transient ArrayDeque<Line> free;

    Locate(int port) {
      this.port = port;
    }

    @Override
    public void open(OpenContext unused) {
      netty = new EpollEventLoopGroup(1);
      free = new ArrayDeque<>();
    }

    @Override
    public void asyncInvoke(Harness.Reading reading, ResultFuture<Located> result) {
      Located row = Located.of(reading);
      netty.execute(
          () -> {
            Line line = free.isEmpty() ? new Line(free) : free.pop();
            line.row = row;
            line.result = result;
            if (line.channel != null) {
              line.send();
            } else {
              var dialer = new Bootstrap().group(netty).channel(EpollSocketChannel.class);
              dialer.handler(line).connect("127.0.0.1", port);
            }
          });
    }

    @Override
    public void timeout(Harness.Reading reading, ResultFuture<Located> result) {
      result.complete(List.of(Located.of(reading)));
    }

    @Override
    public void close() {
      netty.shutdownGracefully(0, 0, TimeUnit.SECONDS);
    }
  }

  public static void main(String[] arguments) throws Exception {
    ParameterTool options = ParameterTool.fromArgs(arguments);
    var env = Harness.environment(options);
    var readings = Harness.readings(env, options, WatermarkStrategy.noWatermarks());
    Harness.Fields<Located> fields =
        (row, out) -> {
          out.writeStringField("id", row.id);
          out.writeNumberField("seq", row.seq);
          out.writeStringField("zone", row.zone);
        };
    var locate = new Locate(options.getInt("port"));
    AsyncDataStream.unorderedWait(readings, locate, 1, TimeUnit.SECONDS, options.getInt("capacity"))
        .sinkTo(Harness.jsonLines(options, fields));
    env.execute();
    Harness.Meter.print();
  }
}
