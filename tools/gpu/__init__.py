"""The checks that need a GPU, and a kit that takes a build to a machine that has one."""
