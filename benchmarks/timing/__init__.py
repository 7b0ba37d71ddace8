"""The measurements that benchmarks/speed.py makes, each in a process of its own."""
