import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.BufferedReader;
import java.io.File;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.sql.Connection;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.sql.Statement;
import java.util.ArrayList;
import java.util.List;
import javax.sql.DataSource;
import org.apache.shardingsphere.driver.api.yaml.YamlShardingSphereDataSourceFactory;

/** Answers {@code open CONFIG}, {@code query FETCH_SIZE SQL} and {@code close}, each with a line of JSON. */
public final class ShardingSpherePeer {
    private ShardingSpherePeer() {}

    public static void main(String[] args) throws Exception {
        PrintStream replies = System.out;
        System.setOut(System.err); // Where the libraries log.
        var requests = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        var json = new ObjectMapper();
        DataSource shards = null;
        for (String line; (line = requests.readLine()) != null; ) {
            String[] words = line.split("\t");
            Object reply = null;
            switch (words[0]) {
                case "open" -> shards = YamlShardingSphereDataSourceFactory.createDataSource(new File(words[1]));
                case "query" -> reply = query(shards, Integer.parseInt(words[1]), words[2]);
                case "close" -> ((AutoCloseable) shards).close();
                default -> throw new IllegalArgumentException(line);
            }
            replies.println(json.writeValueAsString(reply));
        }
        System.exit(0);
    }

    private static List<List<String>> query(DataSource shards, int fetchSize, String sql) throws SQLException {
        try (Connection connection = shards.getConnection()) {
            // PostgreSQL's driver streams only inside a transaction. Otherwise every shard's rows are read first.
            connection.setAutoCommit(false);
            List<List<String>> rows = new ArrayList<>();
            try (Statement statement = connection.createStatement()) {
                statement.setFetchSize(fetchSize);
                ResultSet result = statement.executeQuery(sql);
                int columns = result.getMetaData().getColumnCount();
                while (result.next()) {
                    List<String> row = new ArrayList<>();
                    for (int column = 1; column <= columns; column++) {
                        row.add(result.getString(column));
                    }
                    rows.add(row);
                }
            }
            connection.commit();
            return rows;
        }
    }
}
