<?xml version="1.0" encoding="UTF-8"?>
<!-- The store behind Pinot's cursors. It is in the broker's jar, and needs only pinot-common. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>riffle</groupId>
  <artifactId>pinot-store</artifactId>
  <version>0</version>
  <properties>
    <pinot.version>1.5.1</pinot.version>
  </properties>
  <dependencies>
    <dependency>
      <groupId>org.apache.pinot</groupId>
      <artifactId>pinot-broker</artifactId>
      <version>${pinot.version}</version>
      <exclusions>
        <exclusion>
          <groupId>*</groupId>
          <artifactId>*</artifactId>
        </exclusion>
      </exclusions>
    </dependency>
    <dependency>
      <groupId>org.apache.pinot</groupId>
      <artifactId>pinot-common</artifactId>
      <version>${pinot.version}</version>
    </dependency>
    <!-- The version that Pinot's own build pins. Maven would otherwise choose one that is too old. -->
    <dependency>
      <groupId>org.apache.commons</groupId>
      <artifactId>commons-lang3</artifactId>
      <version>3.20.0</version>
    </dependency>
  </dependencies>
</project>
