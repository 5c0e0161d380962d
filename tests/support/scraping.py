import http.client

from prometheus_client.parser import text_string_to_metric_families


def get(port, path):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=30)
    try:
        connection.request("GET", path)
        response = connection.getresponse()
        return response.status, response.read().decode()
    finally:
        connection.close()


class Scrape:
    def __init__(self, port):
        families = text_string_to_metric_families(get(port, "/metrics")[1])
        self.samples = [sample for family in families for sample in family.samples]

    def values(self, name, **labels):
        return [
            sample.value
            for sample in self.samples
            if sample.name == f"smcbandit_{name}" and sample.labels.items() >= labels.items()
        ]
