// An Iceberg REST catalog on loopback. The Java library's own handlers check and apply every request.
// Usage: java -cp 'JARS/*' RestCatalog.java PORT WAREHOUSE

import com.fasterxml.jackson.annotation.JsonAutoDetect.Visibility;
import com.fasterxml.jackson.annotation.PropertyAccessor;
import com.fasterxml.jackson.databind.*;
import com.sun.net.httpserver.*;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.util.Map;
import org.apache.iceberg.catalog.*;
import org.apache.iceberg.exceptions.*;
import org.apache.iceberg.inmemory.InMemoryCatalog;
import org.apache.iceberg.rest.*;
import org.apache.iceberg.rest.requests.*;
import org.apache.iceberg.rest.responses.*;

public class RestCatalog {
  static final InMemoryCatalog CATALOG = new InMemoryCatalog();
  static final ObjectMapper JSON = new ObjectMapper();

  public static void main(String[] arguments) throws IOException {
    CATALOG.initialize("lab", Map.of("warehouse", arguments[1]));
    JSON.setVisibility(PropertyAccessor.FIELD, Visibility.ANY);
    JSON.setPropertyNamingStrategy(PropertyNamingStrategies.KEBAB_CASE);
    JSON.configure(DeserializationFeature.FAIL_ON_UNKNOWN_PROPERTIES, false);
    RESTSerializers.registerAll(JSON);
    var server = HttpServer.create(new InetSocketAddress("127.0.0.1", Integer.parseInt(arguments[0])), 0);
    server.createContext("/v1/", RestCatalog::serve);
    server.start();
  }

  static void serve(HttpExchange exchange) throws IOException {
    Object reply;
    int status = 200;
    try {
      reply = answer(exchange);
    } catch (RuntimeException error) {
      boolean isMissing = error instanceof NoSuchTableException || error instanceof NoSuchNamespaceException;
      boolean isConflict = error instanceof AlreadyExistsException || error instanceof CommitFailedException;
      status = isMissing ? 404 : isConflict ? 409 : 400;
      reply = Map.of("error", Map.of("message", error.toString(), "type", error.getClass().getSimpleName(), "code", status));
    }
    byte[] body = exchange.getRequestMethod().equals("HEAD") ? new byte[0] : JSON.writeValueAsBytes(reply);
    exchange.sendResponseHeaders(status, body.length == 0 ? -1 : body.length);
    exchange.getResponseBody().write(body);
    exchange.close();
  }

  static Object answer(HttpExchange exchange) throws IOException {
    String[] path = exchange.getRequestURI().getPath().substring("/v1/".length()).split("/");
    var body = exchange.getRequestBody();
    boolean isPost = exchange.getRequestMethod().equals("POST");
    if (path[0].equals("config")) return ConfigResponse.builder().build();
    if (path.length == 1) return CatalogHandlers.createNamespace(CATALOG, JSON.readValue(body, CreateNamespaceRequest.class));
    var namespace = Namespace.of(path[1]);
    if (path.length == 2) return CatalogHandlers.loadNamespace(CATALOG, namespace);
    if (path[2].equals("properties")) {
      var request = JSON.readValue(body, UpdateNamespacePropertiesRequest.class);
      return CatalogHandlers.updateNamespaceProperties(CATALOG, namespace, request);
    }
    if (path.length == 3 && !isPost) return CatalogHandlers.listTables(CATALOG, namespace);
    if (path.length == 3) {
      var request = JSON.readValue(body, CreateTableRequest.class);
      if (request.stageCreate()) return CatalogHandlers.stageTableCreate(CATALOG, namespace, request);
      return CatalogHandlers.createTable(CATALOG, namespace, request);
    }
    var table = TableIdentifier.of(namespace, path[3]);
    if (isPost) return CatalogHandlers.updateTable(CATALOG, table, JSON.readValue(body, UpdateTableRequest.class));
    return CatalogHandlers.loadTable(CATALOG, table);
  }
}
