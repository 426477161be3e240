<!-- The jars that the Flink job needs besides Flink. -->
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>eddy</groupId>
  <artifactId>kafka-bench</artifactId>
  <version>0</version>
  <dependencies>
    <dependency>
      <groupId>org.apache.flink</groupId>
      <artifactId>flink-connector-kafka</artifactId>
      <version>5.0.0-2.2</version>
    </dependency>
  </dependencies>
</project>
