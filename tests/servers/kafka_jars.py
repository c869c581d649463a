"""Apache Kafka as a Java class path, resolved by Maven once."""

from pathlib import Path

from tests.servers.cache import cached_folder
from tests.servers.process import find_program, run

KAFKA_VERSION = "4.4.0"
REMEDY = (
    "A local Kafka needs Java 17 or later and Maven (Debian: apt-get install default-jdk-headless maven)."
    " Or start Docker, or set ONCEWARD_TEST_BOOTSTRAP to a broker's HOST:PORT."
)

# Kafka's artefact brings no logging backend, and without one a failed start says nothing.
_POM = f"""\
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>onceward</groupId>
  <artifactId>test-kafka</artifactId>
  <version>1</version>
  <packaging>pom</packaging>
  <dependencies>
    <dependency>
      <groupId>org.apache.kafka</groupId>
      <artifactId>kafka_2.13</artifactId>
      <version>{KAFKA_VERSION}</version>
    </dependency>
    <dependency>
      <groupId>org.slf4j</groupId>
      <artifactId>slf4j-simple</artifactId>
      <version>1.7.36</version>
    </dependency>
  </dependencies>
</project>
"""


def kafka_class_path() -> str:
    return str(cached_folder(f"kafka-{KAFKA_VERSION}", _POM, _resolve) / "libs" / "*")


def _resolve(folder: Path) -> None:
    (folder / "pom.xml").write_text(_POM)
    goal = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies"
    options = ["--batch-mode", "--quiet", "-DincludeScope=runtime", "-DoutputDirectory=libs"]
    run([find_program("mvn", REMEDY), *options, goal], REMEDY, cwd=folder)
