import java.util.List;
import java.util.Map;
import java.util.function.IntFunction;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import org.apache.pinot.client.Connection;
import org.apache.pinot.client.ConnectionFactory;
import org.apache.pinot.client.JsonAsyncHttpPinotClientTransportFactory;
import org.apache.pinot.client.PreparedStatement;
import org.apache.pinot.client.ResultSet;
import org.apache.pinot.client.ResultSetGroup;

/**
 * Pages a query by LIMIT and OFFSET with Pinot's Java client, and prints its column names, types and rows.
 *
 * <p>Arguments: the broker's HOST:PORT, a Bearer token, the SQL and the page size.
 */
public final class PinotClientPager {
    private PinotClientPager() {}

    public static void main(String[] args) {
        var transport = new JsonAsyncHttpPinotClientTransportFactory();
        transport.setHeaders(Map.of("Authorization", "Bearer " + args[1]));
        Connection connection = ConnectionFactory.fromHostList(List.of(args[0]), transport.buildTransport());
        try {
            printPages(connection.prepareStatement(args[2] + " LIMIT ? OFFSET ?"), Integer.parseInt(args[3]));
        } finally {
            connection.close();
        }
    }

    private static void printPages(PreparedStatement statement, int pageRows) {
        statement.setInt(0, pageRows);
        for (int offset = 0; ; offset += pageRows) {
            statement.setInt(1, offset);
            ResultSet page = wholeResult(statement.execute());
            if (offset == 0) {
                printLine(page, page::getColumnName);
                printLine(page, page::getColumnDataType);
            }
            for (int index = 0; index < page.getRowCount(); index++) {
                int row = index;
                printLine(page, column -> page.getString(row, column));
            }
            if (page.getRowCount() < pageRows) {
                return;
            }
        }
    }

    private static ResultSet wholeResult(ResultSetGroup reply) {
        var stats = reply.getExecutionStats();
        if (stats.isPartialResult() || stats.getNumServersResponded() != stats.getNumServersQueried()) {
            throw new IllegalStateException("a partial result: " + stats);
        }
        return reply.getResultSet(0);
    }

    private static void printLine(ResultSet page, IntFunction<String> cell) {
        System.out.println(IntStream.range(0, page.getColumnCount()).mapToObj(cell).collect(Collectors.joining("\t")));
    }
}
