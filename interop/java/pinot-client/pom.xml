<?xml version="1.0" encoding="UTF-8"?>
<!-- Pinot's Java client. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>riffle</groupId>
  <artifactId>pinot-client</artifactId>
  <version>0</version>
  <dependencies>
    <dependency>
      <groupId>org.apache.pinot</groupId>
      <artifactId>pinot-java-client</artifactId>
      <version>1.2.0</version>
    </dependency>
  </dependencies>
</project>
