from flwr.app import Context, RecordDict
from flwr.common.serde import recorddict_from_proto, recorddict_to_proto


def over_the_wire(content):
    return recorddict_from_proto(recorddict_to_proto(content))


class LocalGrid:
    """Calls a ClientApp in this process. Node ids are in reverse order, and messages are serialized."""

    def __init__(self, app, users=4):
        self.app = app
        self.contexts = {
            900 - user: Context(1, 900 - user, {"partition-id": user}, RecordDict(), {})
            for user in range(users)
        }

    def get_node_ids(self):
        return list(self.contexts)

    def send_and_receive(self, messages, *, timeout=None):
        for message in messages:
            message.content = over_the_wire(message.content)
            context = self.contexts[message.metadata.dst_node_id]
            reply = self.app(message, context)
            context.state = over_the_wire(context.state)
            if reply.has_content():
                reply.content = over_the_wire(reply.content)
            yield reply
