<!DOCTYPE node PUBLIC "-//freedesktop//DTD D-BUS Object Introspection 1.0//EN"
  "http://www.freedesktop.org/standards/dbus/1.0/introspect.dtd">
<!-- For /usr/share/dbus-1/interfaces/. The objects are /org/promptd/Daemon1/request/SENDER/TOKEN. -->
<node>
  <interface name="org.promptd.Request1">
    <!-- For the caller of Start alone. Finished still follows. -->
    <method name="Cancel">
    </method>
    <!-- The next piece of the answer, if the option stream was set. -->
    <signal name="Chunk">
      <arg name="seq" type="u"/>
      <arg name="text" type="s"/>
    </signal>
    <!-- The next sentence of the answer as a WAV file, if the option speak was set. -->
    <signal name="Audio">
      <arg name="seq" type="u"/>
      <arg name="wav" type="ay"/>
    </signal>
    <!-- Comes once, with the whole text, or with error and message in the details. -->
    <signal name="Finished">
      <arg name="text" type="s"/>
      <arg name="details" type="a{sv}"/>
    </signal>
  </interface>
</node>
