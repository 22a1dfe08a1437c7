"""Counts the primes below a million by their last digit, which takes a shuffle between the workers."""

import math
import operator
import os

from pyspark import SparkContext


def is_prime(n):
    return all(n % d for d in range(2, math.isqrt(n) + 1))


with SparkContext(appName="primes") as spark:
    primes = spark.range(2, 1_000_000, numSlices=8).filter(is_prime).cache()
    by_digit = primes.map(lambda p: (p % 10, 1)).reduceByKey(operator.add).collectAsMap()
    workers = primes.mapPartitions(lambda _: [os.environ["BORG_TASK_INDEX"]]).distinct().count()

for digit, count in sorted(by_digit.items()):
    print(f"{count} end in {digit}")
print(f"{sum(by_digit.values())} primes, found by {workers} workers")
