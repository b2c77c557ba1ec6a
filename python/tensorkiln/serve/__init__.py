"""A model behind the Open Inference Protocol, on Ray Serve. docs/serving.md describes it."""

from tensorkiln.serve.deployment import application as application
