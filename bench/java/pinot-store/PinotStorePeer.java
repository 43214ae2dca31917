import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import org.apache.pinot.broker.cursors.FsResponseStore;
import org.apache.pinot.common.metrics.BrokerMetrics;
import org.apache.pinot.common.response.broker.BrokerResponseNative;
import org.apache.pinot.common.response.broker.ResultTable;
import org.apache.pinot.common.utils.DataSchema;
import org.apache.pinot.common.utils.DataSchema.ColumnDataType;
import org.apache.pinot.spi.env.PinotConfiguration;

/**
 * The code with which a Pinot broker stores a cursor's result and serves its pages, without the HTTP around it.
 *
 * <p>Answers {@code store ORDERS_TSV DIRECTORY} and {@code page OFFSET ROWS}, each with a line of JSON.
 */
public final class PinotStorePeer {
    private static final String REQUEST_ID = "1";
    private static final DataSchema ORDERS = new DataSchema(
            new String[] {"id", "created_at", "customer_id", "amount", "status", "recipient"},
            new ColumnDataType[] {
                ColumnDataType.LONG, ColumnDataType.TIMESTAMP, ColumnDataType.INT,
                ColumnDataType.BIG_DECIMAL, ColumnDataType.STRING, ColumnDataType.STRING,
            });

    private final FsResponseStore store = new FsResponseStore();

    private PinotStorePeer() {}

    public static void main(String[] args) throws Exception {
        PrintStream replies = System.out;
        System.setOut(System.err); // Where the libraries log.
        var requests = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        var peer = new PinotStorePeer();
        for (String line; (line = requests.readLine()) != null; ) {
            String[] words = line.split("\t");
            replies.println(switch (words[0]) {
                case "store" -> peer.store(Path.of(words[1]), Path.of(words[2]));
                case "page" -> peer.page(Integer.parseInt(words[1]), Integer.parseInt(words[2]));
                default -> throw new IllegalArgumentException(line);
            });
        }
        System.exit(0);
    }

    private String store(Path orders, Path directory) throws Exception {
        Map<String, Object> settings = Map.of(
                FsResponseStore.DATA_DIR, directory.resolve("data").toUri().toString(),
                FsResponseStore.TEMP_DIR, directory.resolve("temp").toString());
        store.init(new PinotConfiguration(settings), "127.0.0.1", 8099, "broker", BrokerMetrics.get(), "1h");
        List<Object[]> rows = Files.readAllLines(orders).stream().map(PinotStorePeer::parseOrder).toList();
        var response = new BrokerResponseNative();
        response.setRequestId(REQUEST_ID);
        response.setResultTable(new ResultTable(ORDERS, rows));
        store.storeResponse(response);
        return "null";
    }

    private String page(int offset, int rows) throws Exception {
        return store.handleCursorRequest(REQUEST_ID, offset, rows).toJsonString();
    }

    private static Object[] parseOrder(String line) {
        String[] cells = line.split("\t");
        return new Object[] {Long.valueOf(cells[0]), cells[1], Integer.valueOf(cells[2]), cells[3], cells[4], cells[5]};
    }
}
