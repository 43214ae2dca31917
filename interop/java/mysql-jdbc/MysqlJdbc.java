import java.math.BigDecimal;
import java.sql.Connection;
import java.sql.DatabaseMetaData;
import java.sql.DriverManager;
import java.sql.PreparedStatement;
import java.sql.ResultSet;
import java.sql.ResultSetMetaData;
import java.sql.SQLException;
import java.sql.SQLTimeoutException;
import java.time.LocalDateTime;
import java.util.HexFormat;
import java.util.StringJoiner;

/** Prints what a MySQL or MariaDB JDBC driver sees. Arguments: a JDBC URL and a password. */
public final class MysqlJdbc {
    private static final String ORDERS = "SELECT * FROM orders ORDER BY created_at, id";

    private MysqlJdbc() {}

    public static void main(String[] args) throws SQLException {
        try (Connection connection = DriverManager.getConnection(args[0], "app", args[1])) {
            for (int offset = 0; offset < 4000; offset += 1495) {
                run(connection.prepareStatement(ORDERS + " LIMIT ? OFFSET ?"), 20, offset);
            }
            run(connection.prepareStatement("""
                    SELECT paid, count(*), sum(amount), max(created_at) FROM orders
                    WHERE created_at >= ? AND amount < ? AND note <> ? AND receipt <> ? GROUP BY paid ORDER BY paid"""),
                    LocalDateTime.parse("2024-01-01T05:30:00.5"), new BigDecimal("900.50"),
                    "it's né", new byte[] {0, -1});

            PreparedStatement capped = connection.prepareStatement(ORDERS);
            capped.setMaxRows(7);
            run(capped);
            PreparedStatement streamed = connection.prepareStatement("SELECT id FROM orders ORDER BY amount, id");
            streamed.setFetchSize(500);
            run(streamed);
            PreparedStatement slow = connection.prepareStatement("SELECT id FROM orders WHERE sleep(0.1) = 0");
            slow.setQueryTimeout(1);
            run(slow);

            run(connection.prepareStatement("SELECT * FROM missing"));
            // MySQL's driver would not even send a DELETE to a read-only session.
            run(connection.prepareStatement("SELECT id FROM orders WHERE id = 1 FOR UPDATE"));
            connection.setReadOnly(true);
            connection.setAutoCommit(false);
            connection.setTransactionIsolation(Connection.TRANSACTION_REPEATABLE_READ);
            run(connection.prepareStatement("SELECT count(*) FROM orders"));
            connection.commit();
            System.out.println(connection.isValid(5) + "\t" + connection.getTransactionIsolation());

            DatabaseMetaData catalog = connection.getMetaData();
            String database = connection.getCatalog();
            System.out.println(database + "\t" + catalog.getDatabaseProductVersion());
            System.out.println(catalog.getUserName().split("@")[0]);
            print(catalog.getCatalogs());
            print(catalog.getTables(database, null, "%", new String[] {"TABLE"}));
            print(catalog.getColumns(database, null, "orders", "%"));
            print(catalog.getPrimaryKeys(database, null, "orders"));
            print(catalog.getImportedKeys(database, null, "orders"));
            // An index's other columns are one shard's statistics.
            try (ResultSet indexes = catalog.getIndexInfo(database, null, "orders", false, true)) {
                while (indexes.next()) {
                    System.out.println(indexes.getString("INDEX_NAME") + "\t" + indexes.getString("COLUMN_NAME"));
                }
            }
        }
    }

    private static void run(PreparedStatement statement, Object... values) {
        try (statement) {
            for (int index = 0; index < values.length; index++) {
                statement.setObject(index + 1, values[index]);
            }
            statement.execute();
            describe(statement.getResultSet().getMetaData());
            print(statement.getResultSet());
        } catch (SQLTimeoutException error) {
            System.out.println("error\ttimeout");
        } catch (SQLException error) {
            System.out.println("error\t" + error.getErrorCode());
        }
    }

    private static void describe(ResultSetMetaData columns) throws SQLException {
        for (int at = 1; at <= columns.getColumnCount(); at++) {
            System.out.println(columns.getColumnLabel(at) + "\t" + columns.getColumnTypeName(at) + "\t"
                    + columns.getColumnClassName(at) + "\t" + columns.getScale(at));
        }
    }

    private static void print(ResultSet rows) throws SQLException {
        try (rows) {
            while (rows.next()) {
                var line = new StringJoiner("\t");
                for (int at = 1; at <= rows.getMetaData().getColumnCount(); at++) {
                    Object cell = rows.getObject(at);
                    line.add(cell instanceof byte[] bytes ? HexFormat.of().formatHex(bytes) : String.valueOf(cell));
                }
                System.out.println(line);
            }
        }
    }
}
