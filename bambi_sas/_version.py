"""The release. The build reads it from here, since asking the installer's records is slow."""

VERSION = "0.3.0"
