"""kafka.py LIBRDKAFKA: runs that library's mock cluster, which speaks Kafka's protocol, and prints its address.

It is a process of its own because the library's OpenSSL can't be loaded beside Python's.
"""

import ctypes
import signal
import sys

if __name__ == "__main__":
    library, pointer = ctypes.CDLL(sys.argv[1]), ctypes.c_void_p
    library.rd_kafka_new.restype = library.rd_kafka_mock_cluster_new.restype = pointer
    library.rd_kafka_mock_cluster_bootstraps.restype = ctypes.c_char_p
    client = pointer(library.rd_kafka_new(0, None, ctypes.create_string_buffer(512), ctypes.c_size_t(512)))
    cluster = pointer(library.rd_kafka_mock_cluster_new(client, 1))
    library.rd_kafka_mock_topic_create(cluster, b"auditsink", 2, 1)
    print(library.rd_kafka_mock_cluster_bootstraps(cluster).decode(), flush=True)
    signal.pause()
