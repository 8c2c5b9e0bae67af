<?xml version="1.0" encoding="UTF-8"?>
<!-- fastdds.xml with a 24 MB segment, so that the segments of a camera driver and the node both fit
     in Docker's default /dev/shm. -->
<dds xmlns="http://www.eprosima.com">
  <profiles>
    <transport_descriptors>
      <transport_descriptor>
        <transport_id>uw_shared_memory</transport_id>
        <type>SHM</type>
        <segment_size>25165824</segment_size>
        <port_queue_capacity>4096</port_queue_capacity>
      </transport_descriptor>
      <transport_descriptor>
        <transport_id>uw_udp</transport_id>
        <type>UDPv4</type>
      </transport_descriptor>
    </transport_descriptors>
    <participant profile_name="uw_enhance" is_default_profile="true">
      <rtps>
        <userTransports>
          <transport_id>uw_shared_memory</transport_id>
          <transport_id>uw_udp</transport_id>
        </userTransports>
        <useBuiltinTransports>false</useBuiltinTransports>
      </rtps>
    </participant>
  </profiles>
</dds>
