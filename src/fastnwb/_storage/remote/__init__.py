"""Files behind a URL.

A read passes through these modules, in this order:

    remote_file                 the file object that HDF5 and fastnwb's readers use
    block_cache                 keeps small reads in memory, and reads ahead
    ranges                      joins ranges into requests, and fetches ahead of a large read
    disk_cache                  keeps fetched bytes for later processes, if the user asks for it
    transport, retrying         send a batch of requests, and repeat those that fail
    http, s3 or file_systems    make one attempt at one byte range
    client, replies             send an HTTP request, and interpret the reply

The files of a Zarr store go through `remote_folder`, and then `folder_transports` or `s3_folder`.
`stand_in` puts a remote file in the place of a user's own file object.
Before all that, `dandi_names` turns the name of an asset on DANDI into a URL, through
`dandi_parsing`, `dandi_api` and `dandi_login`.

fsspec and aiohttp are imported only when a URL is opened, and dandi only for such a name.
"""
