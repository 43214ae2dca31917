import java.nio.file.Path;
import java.util.HashMap;
import java.util.Map;
import org.apache.pinot.broker.broker.helix.HelixBrokerStarter;
import org.apache.pinot.common.utils.ZkStarter;
import org.apache.pinot.controller.ControllerStarter;
import org.apache.pinot.server.starter.helix.HelixServerStarter;
import org.apache.pinot.spi.env.PinotConfiguration;
import org.apache.pinot.spi.services.ServiceStartable;

/**
 * ZooKeeper and a Pinot controller, broker and two servers in one JVM, with their files in the working directory.
 *
 * <p>Arguments: the controller's port and the broker's. Pinot listens on every interface, and its other ports are
 * fixed, so this must run in a network namespace of its own.
 */
public final class PinotCluster {
    private static final String HOST = "127.0.0.1";
    private static final String CLUSTER = "riffle";
    private static final int ZOOKEEPER_PORT = 2123;
    private static final String ZOOKEEPER = HOST + ":" + ZOOKEEPER_PORT;

    private PinotCluster() {}

    public static void main(String[] args) {
        try {
            ZkStarter.startLocalZkServer(ZOOKEEPER_PORT, directory("zookeeper"));
            start(new ControllerStarter(), Map.of(
                    "controller.host", HOST,
                    "controller.port", args[0],
                    "controller.data.dir", directory("controller"),
                    "controller.zk.str", ZOOKEEPER,
                    "controller.helix.cluster.name", CLUSTER));
            start(new HelixBrokerStarter(), Map.of(
                    "pinot.broker.hostname", HOST,
                    "pinot.broker.client.queryPort", args[1]));
            startServer(7100);
            startServer(7200);
            System.out.println("The cluster is ready.");
        } catch (Exception error) {
            // The parts already started would keep the JVM alive.
            error.printStackTrace();
            System.exit(1);
        }
    }

    private static void startServer(int port) throws Exception {
        start(new HelixServerStarter(), Map.of(
                "pinot.server.netty.host", HOST,
                "pinot.server.netty.port", String.valueOf(port),
                "pinot.server.adminapi.port", String.valueOf(port + 1),
                "pinot.server.grpc.enable", "false",
                "pinot.server.instance.dataDir", directory("segments-" + port),
                "pinot.server.instance.segmentTarDir", directory("archives-" + port)));
    }

    private static void start(ServiceStartable service, Map<String, String> settings) throws Exception {
        Map<String, Object> all = new HashMap<>(settings);
        all.put("pinot.cluster.name", CLUSTER);
        all.put("pinot.zk.server", ZOOKEEPER);
        // Otherwise Pinot finds its own address by routing towards a public one.
        all.put("pinot.set.instance.id.to.hostname", "true");
        service.init(new PinotConfiguration(all));
        service.start();
    }

    private static String directory(String name) {
        return Path.of(name).toAbsolutePath().toString();
    }
}
