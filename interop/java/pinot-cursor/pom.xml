<?xml version="1.0" encoding="UTF-8"?>
<!-- Pinot's own classes for a cursor's replies. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>riffle</groupId>
  <artifactId>pinot-cursor</artifactId>
  <version>0</version>
  <dependencies>
    <dependency>
      <groupId>org.apache.pinot</groupId>
      <artifactId>pinot-common</artifactId>
      <version>1.5.1</version>
    </dependency>
    <!-- The version that Pinot's own build pins. Maven would otherwise choose one that is too old. -->
    <dependency>
      <groupId>org.apache.commons</groupId>
      <artifactId>commons-lang3</artifactId>
      <version>3.20.0</version>
    </dependency>
  </dependencies>
</project>
