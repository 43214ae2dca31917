import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.io.IOException;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpRequest.BodyPublishers;
import java.net.http.HttpResponse.BodyHandlers;
import java.util.Arrays;
import java.util.Map;
import java.util.stream.Collectors;
import org.apache.pinot.common.response.broker.CursorResponseNative;
import org.apache.pinot.spi.utils.JsonUtils;

/**
 * Opens a cursor, reads it to its end and deletes it, parsing each reply with Pinot's own class for it. Prints the
 * column names, types and rows.
 *
 * <p>Arguments: the broker's HOST:PORT, a Bearer token, the SQL and the page size.
 */
public final class PinotCursorReader {
    private final HttpClient http = HttpClient.newBuilder().version(HttpClient.Version.HTTP_1_1).build();
    private final String broker;
    private final String token;

    private PinotCursorReader(String broker, String token) {
        this.broker = broker;
        this.token = token;
    }

    public static void main(String[] args) throws IOException, InterruptedException {
        new PinotCursorReader(args[0], args[1]).read(args[2], Integer.parseInt(args[3]));
    }

    private void read(String sql, int pageRows) throws IOException, InterruptedException {
        String options = "groupByMode=sql;responseFormat=sql";
        String body = JsonUtils.objectToString(Map.of("sql", sql, "queryOptions", options));
        CursorResponseNative page = parse(send("POST", "/query/sql?getCursor=true&numRows=" + pageRows, body));
        // The trailing slash is the one that Pinot's client sends.
        String cursor = "/responseStore/" + Long.parseLong(page.getRequestId()) + "/";
        CursorResponseNative metadata = parse(send("GET", cursor, ""));
        if (metadata.getExpirationTimeMs() <= System.currentTimeMillis()) {
            throw new IllegalStateException("the cursor has already expired");
        }
        printLine(page.getResultTable().getDataSchema().getColumnNames());
        printLine(page.getResultTable().getDataSchema().getColumnDataTypes());
        while (true) {
            page.getResultTable().getRows().forEach(PinotCursorReader::printLine);
            int next = page.getOffset() + page.getNumRows();
            if (next >= metadata.getNumRowsResultSet()) {
                break;
            }
            page = parse(send("GET", cursor + "results?offset=" + next + "&numRows=" + pageRows, ""));
        }
        send("DELETE", cursor, "");
    }

    private String send(String method, String path, String body) throws IOException, InterruptedException {
        var request = HttpRequest.newBuilder(URI.create("http://" + broker + path))
                .header("Authorization", "Bearer " + token)
                .header("Content-Type", "application/json; charset=utf-8")
                .method(method, BodyPublishers.ofString(body));
        var response = http.send(request.build(), BodyHandlers.ofString());
        if (response.statusCode() != 200) {
            throw new IOException("status " + response.statusCode() + ": " + response.body());
        }
        return response.body();
    }

    private static CursorResponseNative parse(String json) throws IOException {
        JsonNode tree = JsonUtils.stringToJsonNode(json);
        // Pinot's class for the schema refuses any field that it does not know.
        if (tree.at("/resultTable/dataSchema") instanceof ObjectNode schema) {
            schema.remove("columnNativeTypes");
        }
        CursorResponseNative reply = JsonUtils.jsonNodeToObject(tree, CursorResponseNative.class);
        if (reply.isPartialResult()) {
            throw new IOException("the query failed: " + reply.getExceptions());
        }
        return reply;
    }

    private static void printLine(Object[] cells) {
        System.out.println(Arrays.stream(cells).map(String::valueOf).collect(Collectors.joining("\t")));
    }
}
