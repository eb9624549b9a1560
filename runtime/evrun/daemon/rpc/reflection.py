"""The answers of gRPC's standard reflection service."""

from collections.abc import Iterable

from google.protobuf import descriptor_pool
from google.protobuf.descriptor import FileDescriptor
from google.rpc import code_pb2
from grpc_reflection.v1alpha import reflection_pb2 as pb

REFLECTION_SERVICE = pb.DESCRIPTOR.services_by_name["ServerReflection"].full_name


def reflect(question: bytes, services: Iterable[str]) -> bytes:
    request, pool = pb.ServerReflectionRequest.FromString(question), descriptor_pool.Default()
    response = pb.ServerReflectionResponse(original_request=request)
    try:
        match request.WhichOneof("message_request"):
            case "list_services":
                for name in sorted(services):
                    response.list_services_response.service.add(name=name)
            case "file_by_filename":
                _add_files(response, pool.FindFileByName(request.file_by_filename))
            case "file_containing_symbol":
                _add_files(response, _file_with(pool, request.file_containing_symbol))
            case "file_containing_extension":
                wanted = request.file_containing_extension
                base = pool.FindMessageTypeByName(wanted.containing_type)
                name = pool.FindExtensionByNumber(base, wanted.extension_number).full_name
                _add_files(response, pool.FindFileContainingSymbol(name))
            case "all_extension_numbers_of_type":
                base = pool.FindMessageTypeByName(request.all_extension_numbers_of_type)
                numbers = response.all_extension_numbers_response
                numbers.base_type_name = base.full_name
                numbers.extension_number.extend(e.number for e in pool.FindAllExtensions(base))
            case _:
                response.error_response.error_code = code_pb2.INVALID_ARGUMENT
                response.error_response.error_message = "invalid argument"
    except KeyError:
        response.error_response.error_code = code_pb2.NOT_FOUND
        response.error_response.error_message = "not found"
    return response.SerializeToString()


def _file_with(pool: descriptor_pool.DescriptorPool, symbol: str) -> FileDescriptor:
    file: FileDescriptor
    try:
        file = pool.FindFileContainingSymbol(symbol)
    except KeyError:  # that search leaves out methods
        file = pool.FindMethodByName(symbol).containing_service.file
    return file


def _add_files(response: pb.ServerReflectionResponse, first: FileDescriptor) -> None:
    """Adds the file, and then all that it imports."""
    files = [first]
    for file in files:
        response.file_descriptor_response.file_descriptor_proto.append(file.serialized_pb)
        files += [imported for imported in file.dependencies if imported not in files]
