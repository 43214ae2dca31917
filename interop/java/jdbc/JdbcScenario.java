import java.math.BigDecimal;
import java.sql.Connection;
import java.sql.DatabaseMetaData;
import java.sql.DriverManager;
import java.sql.PreparedStatement;
import java.sql.ResultSet;
import java.sql.ResultSetMetaData;
import java.sql.SQLException;
import java.sql.Savepoint;
import java.sql.Statement;
import java.time.OffsetDateTime;
import java.util.HexFormat;
import java.util.StringJoiner;

/**
 * Uses PostgreSQL's JDBC driver as an application would, and prints all that it sees, to be compared between servers.
 *
 * <p>Arguments: a JDBC URL and the name of a scenario.
 */
public final class JdbcScenario {
    private static final String ORDERS = "SELECT * FROM orders ORDER BY created_at, id";

    private final Connection connection;

    private JdbcScenario(Connection connection) {
        this.connection = connection;
    }

    public static void main(String[] args) throws SQLException {
        try (Connection connection = DriverManager.getConnection(args[0])) {
            var scenario = new JdbcScenario(connection);
            switch (args[1]) {
                case "pages" -> scenario.pages();
                case "parameters" -> scenario.parameters();
                case "groups" -> scenario.groups();
                case "streaming" -> scenario.streaming();
                case "catalog" -> scenario.catalog();
                case "session" -> scenario.session();
                case "errors" -> scenario.errors();
                case "timeout" -> scenario.timeout();
                default -> throw new IllegalArgumentException(args[1]);
            }
        }
    }

    /** From the fifth page on, the driver names the statement and asks for binary results. */
    private void pages() throws SQLException {
        try (PreparedStatement statement = connection.prepareStatement(ORDERS + " LIMIT ? OFFSET ?")) {
            statement.setInt(1, 20);
            for (long offset = 0; offset < 3200; offset += 333) {
                statement.setLong(2, offset);
                print(statement.executeQuery());
            }
        }
    }

    private void parameters() throws SQLException {
        String sql = """
                SELECT id, amount FROM orders
                WHERE created_at >= ? AND amount < ? AND paid = ? AND note <> ? AND customer_id = ANY (?)
                ORDER BY id DESC LIMIT 10 OFFSET 5""";
        try (PreparedStatement statement = connection.prepareStatement(sql)) {
            statement.setObject(1, OffsetDateTime.parse("2024-01-01T05:30:00+05:30"));
            statement.setBigDecimal(2, new BigDecimal("900.50"));
            statement.setBoolean(3, true);
            statement.setString(4, "it's né");
            for (int customer = 0; customer < 7; customer++) {
                statement.setArray(5, connection.createArrayOf("int4", new Integer[] {customer, customer + 10}));
                print(statement.executeQuery());
            }
        }
    }

    private void groups() throws SQLException {
        run("SELECT count(*) FROM orders");
        run("SELECT customer_id, sum(amount), avg(amount), max(created_at) FROM orders GROUP BY 1 ORDER BY 2, 1");
    }

    /** In a transaction, a fetch size makes the driver read a portal in parts. */
    private void streaming() throws SQLException {
        connection.setAutoCommit(false);
        connection.setReadOnly(true);
        try (Statement statement = connection.createStatement()) {
            statement.setFetchSize(128);
            print(statement.executeQuery(ORDERS));
            statement.setMaxRows(7);
            print(statement.executeQuery(ORDERS));
        }
        connection.commit();
    }

    private void catalog() throws SQLException {
        DatabaseMetaData catalog = connection.getMetaData();
        System.out.println(catalog.getDatabaseProductName() + "\t" + catalog.getDatabaseMajorVersion());
        print(catalog.getTables(null, "public", "%", new String[] {"TABLE"}), "TABLE_NAME");
        print(catalog.getColumns(null, "public", "orders", "%"), "COLUMN_NAME", "TYPE_NAME", "IS_NULLABLE");
        print(catalog.getPrimaryKeys(null, "public", "orders"), "COLUMN_NAME");
    }

    private void session() throws SQLException {
        System.out.println(connection.isValid(5) + "\t" + connection.getTransactionIsolation());
        run("SET TIME ZONE 'Asia/Kolkata'");
        run("SHOW TimeZone");
        run("SELECT id, created_at::text FROM orders ORDER BY id LIMIT 3 OFFSET 100");
    }

    private void errors() throws SQLException {
        run("SELECT * FROM missing");
        run("DELETE FROM orders");
        connection.setAutoCommit(false);
        Savepoint start = connection.setSavepoint();
        run("SELECT 1 / (id - 1500) FROM orders ORDER BY id");
        run(ORDERS + " LIMIT 1");
        connection.rollback(start);
        run(ORDERS + " LIMIT 1");
        connection.commit();
    }

    /** The driver enforces a timeout with a cancel request. */
    private void timeout() throws SQLException {
        try (Statement statement = connection.createStatement()) {
            statement.setQueryTimeout(1);
            print(statement.executeQuery("SELECT id FROM orders WHERE pg_sleep(id) IS NOT NULL"));
        } catch (SQLException error) {
            print(error);
        }
        run(ORDERS + " LIMIT 1");
    }

    private void run(String sql) {
        try (Statement statement = connection.createStatement()) {
            if (statement.execute(sql)) {
                print(statement.getResultSet());
            }
        } catch (SQLException error) {
            print(error);
        }
    }

    private static void print(SQLException error) {
        System.out.println("error\t" + error.getSQLState());
    }

    private static void print(ResultSet result) throws SQLException {
        ResultSetMetaData columns = result.getMetaData();
        String[] labels = new String[columns.getColumnCount()];
        for (int column = 1; column <= labels.length; column++) {
            labels[column - 1] = columns.getColumnLabel(column);
            System.out.println(labels[column - 1] + "\t" + columns.getColumnTypeName(column)
                    + "\t" + columns.getPrecision(column) + "\t" + columns.getScale(column));
        }
        print(result, labels);
    }

    private static void print(ResultSet result, String... labels) throws SQLException {
        try (result) {
            while (result.next()) {
                var line = new StringJoiner("\t");
                for (String label : labels) {
                    Object cell = result.getObject(label);
                    line.add(cell instanceof byte[] bytes ? HexFormat.of().formatHex(bytes) : String.valueOf(cell));
                }
                System.out.println(line);
            }
        }
    }
}
